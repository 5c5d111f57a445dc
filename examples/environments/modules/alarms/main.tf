variable "name" {
  type = string
}

locals {
  metrics = ["errors"]
}

resource "terraform_data" "alarm" {
  for_each = toset(local.metrics)

  input = "${var.name}-${each.key}"
}
