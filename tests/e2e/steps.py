"""Runs the shell steps of a workflow's job as a runner would: steps.py WORKFLOW JOB CONTEXT_JSON"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml


def expand(value, context):
    if isinstance(value, bool):
        return str(value).lower()
    return re.sub(r"\$\{\{ (\S+) \}\}", lambda found: context[found[1]], str(value))


def run(steps, context, env):
    for step in steps:
        uses = step.get("uses", "")
        if "if" in step and not context[re.fullmatch(r"(\S+) != ''", step["if"])[1]]:
            continue
        if uses.startswith("./"):
            action = yaml.safe_load(Path(uses, "action.yml").read_text())
            given = {name: spec["default"] for name, spec in action["inputs"].items()} | step.get("with", {})
            inner = {f"inputs.{name}": expand(value, context) for name, value in given.items()}
            env["GITHUB_ACTION_PATH"] = str(Path(uses).resolve())
            run(action["runs"]["steps"], inner, env)
            outputs = {name: expand(spec["value"], inner) for name, spec in action["outputs"].items()}
        elif uses:
            continue
        else:
            assert "${{" not in step["run"], "an expression in a script would be run as code"
            subprocess.run(["shellcheck", "--shell=bash", "-"], input=step["run"], text=True, check=True)
            with tempfile.NamedTemporaryFile("r") as output, tempfile.NamedTemporaryFile("r") as path:
                own = {name: expand(value, context) for name, value in step.get("env", {}).items()}
                own |= {"GITHUB_OUTPUT": output.name, "GITHUB_PATH": path.name}
                status = subprocess.call(["bash", "-eo", "pipefail", "-c", step["run"]], env=env | own)
                if status:
                    sys.exit(status)
                outputs = dict(line.split("=", 1) for line in output.read().splitlines())
                env["PATH"] = os.pathsep.join(path.read().splitlines() + [env["PATH"]])
        context |= {f"steps.{step.get('id')}.outputs.{name}": value for name, value in outputs.items()}


workflow, name, context = sys.argv[1:]
job, context = yaml.safe_load(Path(workflow).read_text())["jobs"][name], json.loads(context)
variables = {name: expand(value, context) for name, value in job.get("env", {}).items()}
run(job["steps"], context, dict(os.environ, GITHUB_WORKSPACE=os.getcwd(), RUNNER_TEMP=os.getcwd(), **variables))
