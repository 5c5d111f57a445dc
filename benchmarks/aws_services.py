"""An AWS stack in the style of public modules: services on one VPC, each a module of mostly switched-off blocks.

A service has 39 resource and data blocks, 66 variables and 31 outputs. Four resources are switched on: a security
group with `create_before_destroy`, two rules and a log group. One with a Lambda also has a role, and a program that
packages it.
"""

from tests.support.hcl_text import block, call, output, variable
from tests.support.moto import PROVIDER_SETTINGS

# Each of these is there three times, with a switch, a suffix and an output of its own.
_OPTIONAL = {
    "aws_sqs_queue": {},
    "aws_sns_topic": {},
    "aws_ecr_repository": {},
    "aws_cloudwatch_log_group": {},
    "aws_secretsmanager_secret": {},
    "aws_iam_user": {},
    "aws_iam_policy": {"policy": "local.policy"},
    "aws_ssm_parameter": {"type": '"String"', "value": "aws_security_group.this.id"},
    "aws_lb_target_group": {"vpc_id": "var.vpc_id", "port": 80, "protocol": '"HTTP"'},
    "aws_security_group": {"vpc_id": "var.vpc_id"},
}
_SERVICE = """
variable "name" {}
variable "vpc_id" {}
variable "description" { default = "Managed by Terraform" }
variable "ports" { default = ["80", "443"] }
variable "source_path" { default = null }
variable "tags" { default = {} }

locals {
  has_lambda = var.source_path != null
  tags       = merge({ Service = var.name }, var.tags)
  policy     = jsonencode({ Statement = [{ Effect = "Allow", Action = "s3:*", Resource = "*" }] })
}

resource "aws_security_group" "this" {
  name_prefix = "${var.name}-"
  description = var.description
  vpc_id      = var.vpc_id
  tags        = local.tags
  lifecycle { create_before_destroy = true }
}

resource "aws_security_group_rule" "ingress" {
  for_each          = toset(var.ports)
  security_group_id = aws_security_group.this.id
  type              = "ingress"
  protocol          = "tcp"
  from_port         = each.key
  to_port           = each.key
  cidr_blocks       = ["10.0.0.0/16"]
}

resource "aws_cloudwatch_log_group" "this" {
  name = "/services/${var.name}"
  tags = local.tags
}

data "aws_partition" "current" {
  count = local.has_lambda ? 1 : 0
}

data "aws_iam_policy_document" "assume" {
  count = local.has_lambda ? 1 : 0
  statement {
    actions = ["sts:AssumeRole"]
    principals {
      type        = "Service"
      identifiers = ["lambda.${data.aws_partition.current[0].dns_suffix}"]
    }
  }
}

data "external" "package" {
  count   = local.has_lambda ? 1 : 0
  program = ["python3", "${path.module}/package.py"]
  query   = { source = var.source_path }
}

resource "aws_iam_role" "lambda" {
  count              = local.has_lambda ? 1 : 0
  name               = var.name
  assume_role_policy = data.aws_iam_policy_document.assume[0].json
}

resource "aws_lambda_function" "this" {
  count            = local.has_lambda ? 1 : 0
  function_name    = var.name
  role             = aws_iam_role.lambda[0].arn
  runtime          = "python3.12"
  handler          = "index.handler"
  filename         = data.external.package[0].result.filename
  source_code_hash = filebase64sha256(data.external.package[0].result.filename)
  tags             = local.tags
  depends_on       = [aws_cloudwatch_log_group.this]
}

resource "aws_lambda_permission" "trigger" {
  for_each      = {}
  function_name = aws_lambda_function.this[0].function_name
  action        = "lambda:InvokeFunction"
  principal     = each.key
  lifecycle { create_before_destroy = true }
}

output "security_group_id" { value = aws_security_group.this.id }
"""
_PACKAGE = """
import hashlib, json, pathlib, sys, zipfile
code = pathlib.Path(json.load(sys.stdin)["source"], "index.py").read_bytes()
path = pathlib.Path("builds", hashlib.sha256(code).hexdigest() + ".zip")
if not path.exists():
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(zipfile.ZipInfo("index.py"), code)
print(json.dumps({"filename": str(path)}))
"""
_NETWORK = """
resource "aws_vpc" "this" { cidr_block = "10.0.0.0/16" }

resource "aws_subnet" "private" {
  count      = 2
  vpc_id     = aws_vpc.this.id
  cidr_block = cidrsubnet(aws_vpc.this.cidr_block, 8, count.index)
}

output "vpc_id" { value = aws_vpc.this.id }
"""


def provider(owner="platform"):
    return f'provider "aws" {{{PROVIDER_SETTINGS}  default_tags {{ tags = {{ Owner = "{owner}" }} }}\n}}\n'


def service(number, **arguments):
    """The file of one service's call."""
    arguments |= {"name_": f'"service-{number}"', "vpc_id": "module.network.vpc_id"}
    return {f"s{number}.tf": call(f"s{number}", "./service", **arguments)}


def source(number, answer=0):
    return {f"src/{number}/index.py": f"def handler(event, context):\n    return [{number}, {answer}]\n"}


def configuration(services, lambdas):
    """The last services are the ones with a Lambda."""
    files = {
        "provider.tf": provider(),
        "main.tf": call("network", "./network"),
        "network/main.tf": _NETWORK,
        "service/main.tf": _SERVICE,
        "service/optional.tf": "".join(_optional(type_, number) for type_ in _OPTIONAL for number in range(3)),
        "service/package.py": _PACKAGE,
    }
    for number in range(services):
        if number >= services - lambdas:
            files |= service(number, source_path=f'"${{path.root}}/src/{number}"') | source(number)
        else:
            files |= service(number)
    return files


def _optional(type_, number):
    name = f"{type_.removeprefix('aws_')}_{number}"
    arguments = {"name": f'"${{var.name}}-${{var.{name}_suffix}}"', "tags": "local.tags", **_OPTIONAL[type_]}
    return (
        variable(f"create_{name}", "false")
        + variable(f"{name}_suffix", f'"{number}"')
        + block(f'resource "{type_}" "{name}"', count=f"var.create_{name} ? 1 : 0", **arguments)
        + output(f"{name}_arn", f"try({type_}.{name}[0].arn, null)")
    )
