include "root" {
  path = find_in_parent_folders("root.hcl")
}

terraform {
  source = "../../modules//service"
}

dependency "network" {
  config_path = "../network"

  # For a plan before the network exists. kl refuses to apply such a plan once the real output is there.
  mock_outputs                            = { id = "mock" }
  mock_outputs_allowed_terraform_commands = ["init", "validate", "plan"]
}

inputs = {
  network_id = dependency.network.outputs.id
  replicas   = 2
}
