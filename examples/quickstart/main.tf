variable "servers" {
  description = "How many stand-in servers to have."
  type        = number
  default     = 3
}

# terraform_data is built in, so this needs no provider and no cloud account.
resource "terraform_data" "server" {
  count = var.servers
}
