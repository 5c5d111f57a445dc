variable "name" {
  type = string
}

variable "image" {
  type = string
}

variable "replicas" {
  type = number
}

variable "subnet_ids" {
  type = list(string)
}

resource "terraform_data" "server" {
  count = var.replicas

  input            = { name = "${var.name}-${count.index}", subnet_id = element(var.subnet_ids, count.index) }
  triggers_replace = var.image

  lifecycle {
    create_before_destroy = true
  }
}

resource "terraform_data" "balancer" {
  input = { name = var.name, server_ids = terraform_data.server[*].id }
}

output "balancer_id" {
  value = terraform_data.balancer.id
}
