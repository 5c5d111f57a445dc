name: Apply

# Both events run this file as it is on main, and every job checks out main. No unmerged code gets the apply role.
on:
  pull_request_target:
    types: [closed]
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read
  id-token: write # kl logs in with the job's identity
  pull-requests: write

env:
  LOCK_ID: pr-${{ github.event.pull_request.number || 'none' }}

jobs:
  apply:
    if: github.event.pull_request.merged || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    concurrency: apply
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          ref: main
      - uses: ./.github/actions/setup
        with:
          git-url: ${{ vars.KL_GIT_URL }}
      - name: Apply
        env:
          KL_COMMENT_TOKEN: ${{ github.token }}
        # The plans hold secrets, and never leave this job.
        # With exec, a cancelled job's signal reaches kl, which lets Terraform save every state.
        run: >-
          exec kl apply --all --changed --auto-approve --wait-for-approval 1h
          --lock-timeout 10m --soft-lock-id "$LOCK_ID" --comment

  unlock:
    needs: apply
    if: always()
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          ref: main
      - uses: ./.github/actions/setup
        with:
          git-url: ${{ vars.KL_GIT_URL }}
      - name: Unlock
        run: kl state unlock "$LOCK_ID" --all
