terraform {
  backend "remote" {
    hostname     = "127.0.0.1:8080"
    organization = "acme"

    workspaces {
      prefix = "app--"
    }
  }
}
