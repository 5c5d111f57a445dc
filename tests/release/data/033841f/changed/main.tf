module "net" {
  source   = "./net"
  for_each = toset(["east", "west"])
}

resource "terraform_data" "web" {
  count = 3
  input = module.net["east"].id
}

resource "terraform_data" "other" {
  input = "after"
}
