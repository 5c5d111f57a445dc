module "network" {
  source = "../../modules/network"

  name  = "staging"
  cidr  = "10.2.0.0/16"
  zones = ["a", "b"]
}

module "web" {
  source = "../../modules/service"

  name       = "web-staging"
  image      = "web:1.0"
  replicas   = 2
  subnet_ids = module.network.subnet_ids
}

output "balancer_id" {
  value = module.web.balancer_id
}
