name: Set up kl
description: Install kl from its git repository, and the binary that it runs.

inputs:
  git-url:
    description: The KiloLock repository, pinned, as in https://HOST/OWNER/kilolock.git@TAG.
    required: true

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      with:
        python-version: "3.12"
    - shell: bash
      env:
        KL_GIT_URL: ${{ inputs.git-url }}
      run: |
        python -m pip install "kilolock[toolchain] @ git+${KL_GIT_URL:?Set the KL_GIT_URL variable}"
        kl iac install terraform 1.15.5
        echo "KL_IAC_VERSION=1.15.5" >> "$GITHUB_ENV"
