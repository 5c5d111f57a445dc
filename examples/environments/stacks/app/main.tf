variable "replicas" {
  type = number
}

# This block is what orders the stacks: each workspace's app comes after the same workspace's network.
data "terraform_remote_state" "network" {
  backend = "http"
  config  = { address = "http://127.0.0.1:8080/v1/outputs/acme/${terraform.workspace}/network" }
}

module "web" {
  source = "../../modules/service"

  name       = "web-${terraform.workspace}"
  image      = "web:1.0"
  replicas   = var.replicas
  subnet_ids = data.terraform_remote_state.network.outputs.subnet_ids
}

module "alarms" {
  source = "../../modules/alarms"

  name = "web-${terraform.workspace}"
}

output "balancer_id" {
  value = module.web.balancer_id
}
