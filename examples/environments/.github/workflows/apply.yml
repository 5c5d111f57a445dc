name: Apply

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read
  id-token: write # kl logs in with the job's identity

concurrency: apply

jobs:
  dev:
    uses: ./.github/workflows/deploy.yml
    with:
      stack: dev
  staging:
    needs: dev
    uses: ./.github/workflows/deploy.yml
    with:
      stack: staging
  prod:
    needs: staging
    uses: ./.github/workflows/deploy.yml
    with:
      stack: prod
