variable "cidr" {
  type = string
}

variable "zones" {
  type = list(string)
}

module "network" {
  source = "../../modules/network"

  name  = terraform.workspace
  cidr  = var.cidr
  zones = var.zones
}

module "alarms" {
  source = "../../modules/alarms"

  name = "network-${terraform.workspace}"
}

output "subnet_ids" {
  value = module.network.subnet_ids
}
