module "network" {
  source = "../../modules/network"

  name  = "prod"
  cidr  = "10.3.0.0/16"
  zones = ["a", "b", "c"]
}

module "web" {
  source = "../../modules/service"

  name       = "web-prod"
  image      = "web:1.0"
  replicas   = 4
  subnet_ids = module.network.subnet_ids
}

output "balancer_id" {
  value = module.web.balancer_id
}
