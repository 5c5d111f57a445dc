name: Plan

on:
  pull_request:
    types: [opened, reopened, synchronize, labeled]

permissions:
  contents: read
  id-token: write # kl logs in with the job's identity
  pull-requests: write

env:
  LOCK_ID: pr-${{ github.event.pull_request.number }}

jobs:
  plan:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
        with:
          git-url: ${{ vars.KL_GIT_URL }}
      - name: Plan
        env:
          KL_COMMENT_TOKEN: ${{ github.token }}
        run: kl plan --all --changed --lock-timeout 5m --comment

  # With the label "reserve", the pull request holds its states and its quota until it is closed.
  reserve:
    needs: plan
    if: contains(github.event.pull_request.labels.*.name, 'reserve')
    runs-on: ubuntu-latest
    environment: reserve # a lock needs the apply role, so this environment must have required reviewers
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
        with:
          git-url: ${{ vars.KL_GIT_URL }}
      - name: Reserve
        run: kl plan --all --changed --lock-timeout 5m --soft-lock-id "$LOCK_ID"
