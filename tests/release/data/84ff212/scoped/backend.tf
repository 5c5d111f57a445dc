terraform {
  backend "http" {
    address        = "http://127.0.0.1:18421/v1/states/acme/prod/scoped"
    lock_address   = "http://127.0.0.1:18421/v1/states/acme/prod/scoped"
    unlock_address = "http://127.0.0.1:18421/v1/states/acme/prod/scoped"
  }
}
