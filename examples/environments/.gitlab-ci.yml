# Set three CI/CD variables: KL_GIT_URL (the KiloLock repository, pinned), KL_API_URL (your server), and
# KL_COMMENT_TOKEN (a project access token with the api scope and the Reporter role, masked).

workflow:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH

variables:
  KL_IAC_VERSION: "1.15.5"
  LOCK_ID: mr-$CI_MERGE_REQUEST_IID

default:
  image: python:3.12
  id_tokens:
    KL_OIDC_TOKEN: # kl logs in with the job's identity
      aud: $KL_API_URL
  before_script:
    - python -m pip install "kilolock[toolchain] @ git+${KL_GIT_URL:?Set the KL_GIT_URL variable}"
    - kl iac install terraform "$KL_IAC_VERSION"

plan:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - kl plan --all --changed --lock-timeout 5m --comment

# The button that lets a merge request hold its states and its quota until it is merged or closed.
reserve:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
      when: manual
      allow_failure: true
  environment:
    name: reserve/$CI_MERGE_REQUEST_IID
    deployment_tier: other # a lock needs the apply role, so protect this tier
    on_stop: unlock
  script:
    - kl plan --all --changed --lock-timeout 5m --soft-lock-id "$LOCK_ID"

# GitLab runs this when the merge request is merged or closed.
unlock:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
      when: manual
      allow_failure: true
  environment:
    name: reserve/$CI_MERGE_REQUEST_IID
    action: stop
  variables:
    GIT_STRATEGY: none # the branch may be gone
  script:
    - kl state unlock "$LOCK_ID" --all

apply:
  rules:
    - if: $CI_PIPELINE_SOURCE == "push" || $CI_PIPELINE_SOURCE == "web"
  resource_group: apply
  environment: production # turn on "Prevent outdated deployment jobs", so that an old commit is never applied
  timeout: 3h
  script:
    # The plans hold secrets, and never leave this job.
    - kl apply --all --changed --auto-approve --wait-for-approval 1h --lock-timeout 10m

drift:
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  script:
    - kl drift --all
