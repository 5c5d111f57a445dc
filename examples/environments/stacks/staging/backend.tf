terraform {
  backend "http" {
    address        = "http://127.0.0.1:8080/v1/states/acme/staging/app"
    lock_address   = "http://127.0.0.1:8080/v1/states/acme/staging/app"
    unlock_address = "http://127.0.0.1:8080/v1/states/acme/staging/app"
  }
}
