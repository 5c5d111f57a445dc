# terraform_data stands in for real resources, so that the example applies with no provider and no account.

variable "name" {
  type = string
}

variable "cidr" {
  type = string
}

variable "zones" {
  type = list(string)
}

resource "terraform_data" "network" {
  input = { name = var.name, cidr = var.cidr }
}

resource "terraform_data" "subnet" {
  for_each = { for number, zone in var.zones : zone => cidrsubnet(var.cidr, 8, number) }

  input = { network_id = terraform_data.network.id, zone = each.key, cidr = each.value }
}

output "subnet_ids" {
  value = [for subnet in terraform_data.subnet : subnet.id]
}
