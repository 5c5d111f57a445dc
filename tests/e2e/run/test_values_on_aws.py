"""What a reviewer sees of everyday AWS changes, made by the real provider against moto."""

import json

import pytest

from tests.support.moto import PROVIDER_SETTINGS
from tests.support.providers import mirror_env

CONFIG = """
provider "aws" {{{settings}}}
variable "password" {{ sensitive = true }}
resource "aws_vpc" "main" {{ cidr_block = "10.0.0.0/16" }}
resource "aws_security_group" "web" {{
  name   = "{name}"
  vpc_id = aws_vpc.main.id
  dynamic "ingress" {{
    for_each = {{ 443 = "0.0.0.0/0", 22 = "{ssh_from}" }}
    content {{
      from_port   = ingress.key
      to_port     = ingress.key
      protocol    = "tcp"
      cidr_blocks = [ingress.value]
    }}
  }}
}}
resource "aws_launch_template" "web" {{
  name          = "{name}"
  instance_type = "{size}"
}}
resource "aws_iam_policy" "app" {{
  name = "{name}"
  policy = jsonencode({{
    Version   = "2012-10-17"
    Statement = [{{ Effect = "Allow", Action = {actions}, Resource = "arn:aws:s3:::reports/*" }}]
  }})
}}
resource "aws_cloudwatch_log_group" "service" {{
  count = 20
  name  = "{name}-${{count.index}}"
  tags  = {{ Name = "service-${{count.index}}", Owner = "{owner}" }}
}}
resource "aws_ssm_parameter" "literal" {{
  name  = "/{name}/literal"
  type  = "SecureString"
  value = "planted-{owner}-literal"
}}
locals {{ inputs = {{ runCommand = [nonsensitive(var.password)] }} }}
resource "aws_ssm_document" "copy" {{
  name          = "{name}"
  document_type = "Command"
  content = jsonencode({{
    schemaVersion = "2.2"
    mainSteps     = [{{ action = "aws:runShellScript", name = "a", inputs = local.inputs }}]
  }})
}}
resource "aws_subnet" "app" {{
  vpc_id     = aws_vpc.main.id
  cidr_block = "{subnet}"
}}
"""
BEFORE = {"ssh_from": "10.0.0.0/8", "size": "t3.micro", "owner": "ann", "subnet": "10.0.1.0/24"}
AFTER = {"ssh_from": "0.0.0.0/0", "size": "p4d.24xlarge", "owner": "bob", "subnet": "10.0.2.0/24"}


@pytest.mark.exhaustive
def test_a_reviewer_can_decide_from_what_is_shown(make_stack, moto, tenant):
    def config(fields, *actions):
        return CONFIG.format(settings=PROVIDER_SETTINGS, name=tenant, actions=json.dumps(actions), **fields)

    stack = make_stack()
    stack.env |= moto.env | mirror_env(stack.env["HOME"], "aws")
    stack.write("main.tf", config(BEFORE, "s3:GetObject", "s3:ListBucket"))
    stack.init().kl("apply", "-auto-approve", "-var=password=planted-one")
    stack.write("main.tf", config(AFTER, "s3:GetObject", "s3:ListBucket", "s3:DeleteObject"))
    flags = ["-var=password=planted-two", "--show-values", "--summary=summary.md", "--out=plan.out", "--json"]
    review_id = stack.kl("plan", *flags).json["review_id"]

    for text in (stack.kl("review", "show", review_id).stdout, (stack.directory / "summary.md").read_text()):
        shown = " ".join(text.split())
        assert '- cidr_blocks = ["10.0.0.0/8"] + cidr_blocks = ["0.0.0.0/0"] from_port = 22' in shown
        assert '- instance_type = "t3.micro" + instance_type = "p4d.24xlarge"' in shown
        assert '"s3:ListBucket" + "s3:DeleteObject" ]' in shown
        assert shown.count('"bob"') == 1
        assert "- value = (sensitive) + value = (sensitive)" in shown
        assert "planted" not in shown
