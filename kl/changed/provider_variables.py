"""Which environment variables configure a provider.

Every variable with the provider's prefix counts, apart from credentials and what describes the machine or the CI job.
Those differ from one person and one run to the next, and would make every block look changed.
"""

import re
from collections.abc import Mapping

# Besides the provider's own name, however it is split into words: `restapi` reads REST_API_URI.
_OTHER_PREFIXES = {
    "alicloud": "ALIBABA_CLOUD_",
    "aws": "TF_AWS_",
    "awscc": "AWS_",
    "azapi": "ARM_|AZURE_",
    "azuread": "ARM_|AZURE_",
    "azuredevops": "AZDO_|ARM_",
    "azurerm": "ARM_|AZURE_",
    "cloudflare": "CF_",
    "confluent": "KAFKA_|SCHEMA_REGISTRY_|FLINK_",
    "datadog": "DD_",
    "digitalocean": "SPACES_",
    "elasticstack": "ELASTICSEARCH_|KIBANA_|FLEET_",
    "github": "GH_",
    "google": "GCLOUD_|CLOUDSDK_",
    "helm": "KUBE_",
    "ibm": "IC_|IBMCLOUD_",
    "kubectl": "KUBE_",
    "kubernetes": "KUBE_",
    "mongodbatlas": "MCLI_",
    "oci": r"TF_VAR_(?=(?:region|tenancy_ocid|config_file_profile)\Z)",
    "opensearch": "ELASTICSEARCH_",
    "openstack": "OS_",
    "postgresql": "PG",
    "proxmox": "PM_",
    "scaleway": "SCW_",
    "yandex": "YC_",
}
# These read no variable of their own, and other programs use their names: HTTP_PROXY, TERRAFORM_CLI_PATH.
_NO_VARIABLES = frozenset({"archive", "external", "http", "local", "null", "random", "terraform", "time", "tls"})
# Each of their accounts is behind one public address, so only the token says which account is meant.
_TOKEN_NAMES_THE_ACCOUNT = frozenset(
    {"datadog", "digitalocean", "fastly", "hcloud", "heroku", "linode", "pagerduty", "vercel", "vultr"}
)
_CREDENTIAL = re.compile(
    r"(?:TOKEN|SECRET|PASSWORD|PASSWD|(?:\b|_)PASS|PASSPHRASE|PWD|KEY|CREDENTIALS?|CERT|CERTIFICATE|(?:\b|_)CA|BUNDLE"
    r"|JWT|(?:\b|_)PAT|(?:\b|_)AUTH|USER|CLIENT_ID|PEM|SESSION|EXPIRATION)"
    r"(?:_?(?:FILE|PATH|DATA|ID|NAME|JSON|CONTENT|BASE64|OVERRIDE))*\Z|OIDC_|CONTAINER_|(?:\b|_)EXPIR",
    re.IGNORECASE,
)
# What follows these is the user's own word, as in TF_AWS_DEFAULT_TAGS_User.
_FREE_ENDING = re.compile(r"(?:DEFAULT_TAGS|IGNORE_TAGS|ENDPOINT_URL)_")
_ABOUT_THE_RUN = re.compile(
    # GitHub Actions and GitLab CI set dozens for each job.
    r"GITHUB_(?:ACTION|ACTOR|ARTIFACT|BASE_REF|ENV\Z|EVENT|GRAPHQL_URL|HEAD_REF|JOB|OUTPUT|PATH|REF|REPOSITORY|RETENTION"
    r"|RUN_|SERVER_URL|API_URL|SHA|STATE|STEP|TRIGGERING|WORKFLOW|WORKSPACE).*|GITLAB_(?:CI|ENV|FEATURES|USER_.*)"
    # `aws_profile` reads what these lead to.
    r"|AWS_(?:(?:DEFAULT_)?(?:PROFILE|REGION)|CONFIG_FILE|ROLE_ARN|ACCOUNT_ID|VAULT|EXECUTION_ENV|EC2_METADATA_DISABLED)"
    r"|AWS_(?:SDK|CLI|LAMBDA|XRAY)_.*|AWS_DEFAULT_OUTPUT|AZURE_(?:EXTENSION_DIR|HTTP_USER_AGENT)|GOOGLE_GHA_CREDS_PATH"
    r"|CLOUDSDK_(?:METRICS|PYTHON).*|.*_(?:PAGER|DEBUG|LOG|LOG_LEVEL|USER_AGENT|MAX_ATTEMPTS|RETRY_MODE)"
)


def variables_of(provider: str, environ: Mapping[str, str]) -> dict[str, str]:
    """`provider` is a type, such as `google-beta`. The values may be secret."""
    family = provider.removesuffix("-beta")
    if family in _NO_VARIABLES:
        return {}
    letters = re.findall("[A-Z0-9]", family.rstrip("0123456789").upper())
    prefix = re.compile("|".join(filter(None, ["_?".join(letters) + r"\d*_", _OTHER_PREFIXES.get(family)])))
    return {
        name: value
        for name, value in environ.items()
        if value and (start := prefix.match(name)) and not _ABOUT_THE_RUN.fullmatch(name)
        if family in _TOKEN_NAMES_THE_ACCOUNT or not is_credential(name[start.end() :])
    }


def is_credential(setting: str) -> bool:
    """For a provider's argument, or a variable's name after its prefix."""
    return not _FREE_ENDING.match(setting) and _CREDENTIAL.search(setting) is not None
