module "network" {
  source = "../../modules/network"

  name  = "dev"
  cidr  = "10.1.0.0/16"
  zones = ["a"]
}

module "web" {
  source = "../../modules/service"

  name       = "web-dev"
  image      = "web:1.0"
  replicas   = 1
  subnet_ids = module.network.subnet_ids
}

output "balancer_id" {
  value = module.web.balancer_id
}
