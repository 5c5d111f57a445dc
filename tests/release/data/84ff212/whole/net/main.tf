resource "terraform_data" "vpc" {}

output "id" {
  value = terraform_data.vpc.id
}
