"""What kl knows of providers: which blocks depend on this machine or the clock, and what paths and variables they read.

The data sources of a provider that is not listed are read again in every run.
"""

import re
from collections.abc import Mapping

from kl.config.references import Site, Usage
from kl.core.digests import WHOLE

# Their data sources read a remote service, or compute from their arguments. What changes there is drift.
_REMOTE = frozenset(
    """
    acme akamai alicloud argocd auth0 aws awscc awsutils azapi azuread azuredevops azurerm cloudflare cloudinit
    confluent consul databricks datadog digitalocean dns elasticsearch elasticstack fastly github gitlab google
    googleworkspace grafana hcloud hcp heroku http ibm keycloak kubernetes linode modtm mongodbatlas mysql newrelic
    nomad null oci okta opensearch openstack opsgenie ovh pagerduty postgresql proxmox rabbitmq rancher2 random restapi
    scaleway sentry snowflake spacelift tencentcloud terraform tfe tls vault vercel vsphere vultr yandex
    """.split()  # noqa: SIM905
)
# Their functions compute from their arguments alone. Others may look at this machine, as `direxists` does.
_PURE_FUNCTIONS = _REMOTE | {"assert", "time"}
# These read only the paths that their arguments name.
_READ_NAMED_PATHS = frozenset({"archive_file", "local_file", "local_sensitive_file"})
# These compute from their arguments, although other data sources of their providers do not.
_COMPUTE = frozenset({"utils_deep_merge_json", "utils_deep_merge_yaml", "kubectl_file_documents"})
# These files are uploaded by the apply. A plan sees a change in them only through a checksum in another argument.
_READ_ONLY_BY_APPLY = {
    "aws_lambda_function": "filename",
    "aws_lambda_layer_version": "filename",
    "aws_s3_object": "source",
    "aws_s3_bucket_object": "source",
}
# These plan a replacement once enough time has passed.
_EXPIRING = frozenset({"time_rotating", "tls_self_signed_cert", "tls_locally_signed_cert", "acme_certificate"})
_EXPIRING |= {"vault_pki_secret_backend_cert", "vault_pki_secret_backend_sign", "vault_token"}
_EXPIRING |= {f"gitlab_{owner}_access_token" for owner in ("group", "group_service_account", "personal", "project")}
_SURELY_A_PATH = frozenset({"filename", "chart", "source_dir", "source_file", "content_path", "dockerfile"})
_MAYBE_A_PATH = re.compile(r"(?:.*_)?(?:paths?|files?|filename|dir|directory|folder|source|context|repository)")
_MAYBE_A_FOLDER = re.compile(r"source_file|filename|context|chart|(?:\w+_)?dir(?:ectory)?")
# They label an object, whatever they look like.
LABELS = frozenset({"tags", "labels", "description", "default_tags"})
# These run a program while planning. Each comes with the argument that names it, if one does.
PROGRAMS = {
    "data.external": "program",
    "data.local_command": "command",
    "ephemeral.local_command": "command",
    "data.shell_script": "",
}
# These files are written by the plan, and not read.
WRITTEN_PATHS = {"data.archive_file": "output_path"}
# These record the permissions of the files that they read, unless the argument sets others.
RECORDS_PERMISSIONS = {"archive_file": "output_file_mode"}
_UPLOADS = re.compile(r".*_(?:object|blob|file|image|notebook|script)")
# A new credential on each read. Were it part of a key, every run would make its other readers look changed.
_CREDENTIALS = {
    "aws_eks_cluster_auth": ("token",),
    "aws_ecr_authorization_token": ("authorization_token", "password", "expires_at"),
    "aws_ecrpublic_authorization_token": ("authorization_token", "password", "expires_at"),
    "google_client_config": ("access_token",),
}
# The attributes that a separate resource can set too, such as a group's rules or an instance's address.
_SET_BY_ATTACHMENTS = {
    "aws_autoscaling_group": ("load_balancers", "target_group_arns", "tag"),
    "aws_eip": ("association_id", "instance", "network_interface", "private_ip"),
    "aws_iam_role": ("inline_policy", "managed_policy_arns"),
    "aws_instance": ("ebs_block_device", "public_dns", "public_ip", "vpc_security_group_ids"),
    "aws_network_acl": ("egress", "ingress", "subnet_ids"),
    "aws_route_table": ("propagating_vgws", "route"),
    "aws_s3_bucket": ("cors_rule", "lifecycle_rule", "logging", "policy", "versioning", "website_endpoint"),
    "aws_security_group": ("egress", "ingress"),
    "aws_vpc": ("dhcp_options_id", "main_route_table_id"),
    **dict.fromkeys(("aws_kms_key", "aws_sns_topic", "aws_sqs_queue"), ("policy", "redrive_policy")),
    "azurerm_key_vault": ("access_policy",),
    "azurerm_network_security_group": ("security_rule",),
    "azurerm_route_table": ("route", "subnets"),
    "azurerm_virtual_network": ("dns_servers", "subnet"),
    "google_compute_instance": ("attached_disk",),
}
_ATTACHMENT = re.compile(
    r"\w+_(?:association|attached_disk|attachment|dns_servers|eip|policy|propagation|route|rule|tag)"
    r"|aws_s3_bucket_\w+|azurerm_subnet"
)


def why_never_settled(type_: str, *, is_data: bool) -> str:
    """Why a block of this type may plan something new although none of its inputs changed. Empty if it cannot."""
    if not is_data:
        return "it expires with time" if type_ in _EXPIRING else ""
    if type_ == "tfe_outputs":
        return "it reads another state, which kl cannot check"
    if type_.partition("_")[0] in _REMOTE or type_ in _READ_NAMED_PATHS or type_ in _COMPUTE:
        return ""
    return "it may read this machine or run a program"


def acts_while_planned(kind: str, type_: str) -> bool:
    """Whether planning a block may run a program, write a file or open a tunnel, so that two plans could clash."""
    if kind == "data":
        return f"data.{type_}" in WRITTEN_PATHS or bool(why_never_settled(type_, is_data=True))
    return kind == "ephemeral"


def has_pure_functions(provider: str) -> bool:
    return provider in _PURE_FUNCTIONS


def reads_named_paths(type_: str) -> bool:
    return type_ in _READ_NAMED_PATHS


def never_reads_paths(type_: str) -> bool:
    return type_ in ("terraform_data", "null_resource", "cloudinit_config") or type_.startswith("random_")


def is_read_only_by_apply(type_: str, argument: str) -> bool:
    return _READ_ONLY_BY_APPLY.get(type_) == argument


def is_surely_a_path(type_: str, argument: str) -> bool:
    return argument in _SURELY_A_PATH or (argument == "source" and _UPLOADS.fullmatch(type_) is not None)


def may_be_a_path(argument: str) -> bool:
    return argument in _SURELY_A_PATH or _MAYBE_A_PATH.fullmatch(argument) is not None


def planned_arguments(usage: Usage) -> list[tuple[str, Site]]:
    """Those in which a provider could find a path while it plans."""
    arguments = [*usage.settings, *(each for each in usage.members if may_be_a_path(each[0]))]
    return [(name, site) for name, site in arguments if LABELS.isdisjoint(site.within)]


def may_be_a_folder(argument: str) -> bool:
    """Whether a provider may read all that lies below the path in this argument."""
    return _MAYBE_A_FOLDER.fullmatch(argument) is not None


def lasting_attribute(type_: str, attribute: str) -> str:
    """The stored attribute that changes when what a reader gets from this one does."""
    if WRITTEN_PATHS.get(f"data.{type_}") == attribute:
        return WHOLE  # The reader may open the file, whose checksums are stored beside its path.
    return "id" if attribute in _CREDENTIALS.get(type_, ()) else attribute


def exists_only_in_state(type_: str) -> bool:
    """Whether a resource has no real object, so that it affects nothing else and a refresh finds nothing."""
    return type_ == "terraform_data" or type_.partition("_")[0] in ("null", "random", "time", "tls")


def set_by_attachments(type_: str) -> tuple[str, ...]:
    return _SET_BY_ATTACHMENTS.get(type_, ())


def may_be_an_attachment(type_: str) -> bool:
    return _ATTACHMENT.fullmatch(type_) is not None


_UNAFFECTED_BY_APPLIES = re.compile(
    r"aws_(?:arn|availability_zones?|billing_service_account|caller_identity|canonical_user_id|default_tags|ip_ranges"
    r"|partition|regions?|service_principal|iam_session_context|\w+_service_account|\w+_hosted_zone_id|\w+_document)"
    r"|\w+_client_config|google_iam_policy|cloudinit_config|null_data_source|tls_public_key|terraform_remote_state"
)


def may_read_what_is_applied(type_: str) -> bool:
    """Whether an apply of the same stack can give a data source another result, although its arguments are the same."""
    return not (type_ in _READ_NAMED_PATHS or type_ in _CREDENTIALS or _UNAFFECTED_BY_APPLIES.fullmatch(type_))


def may_change_outside(type_: str) -> bool:
    """Whether a data source may get another result with no edit. Who is calling changes with the credentials."""
    return may_read_what_is_applied(type_) or type_.endswith(("_caller_identity", "_session_context", "_client_config"))


def may_open_a_tunnel(type_: str) -> bool:
    """Whether a data source may start something that has to last through the apply."""
    return type_ == "external" or type_.startswith("shell_") or "tunnel" in type_ or "port_forward" in type_


# The schemas of these providers depend on no variable with another prefix.
SCHEMA_VARIABLE_PREFIXES = {
    "aws": ("AWS_", "TF_"),
    "azurerm": ("ARM_", "TF_"),
    **dict.fromkeys(("google", "google-beta"), ("GOOGLE_", "GCLOUD_", "CLOUDSDK_", "TF_")),
}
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
    """The variables that configure a provider, by its type, such as `google-beta`. The values may be secret.

    Every variable with its prefix counts, apart from credentials and what describes the machine or the CI job. Those
    differ from one person and one run to the next, and would make every block look changed.
    """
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
