"""Small tasks for the bridges that have a workspace or a data folder, and their tool calls."""

from experiments import ROOT

from envrig import Action

EXAMPLE = ROOT / "envrig" / "experiment" / "container"
LOCAL = {"workspace": "local-without-isolation"}
WRITE = "import openpyxl; b = openpyxl.load_workbook('input.xlsx'); b.active['A3'] = {!r}; b.save('output.xlsx')"
QUESTIONS = 'uid,question,answer,source_files\nQ1,How much in €?,"2,602","a.txt\nold/b.txt"\n'
# A repository whose second commit is the fix. With fixed dates, its first commit is always the same.
DOCKERFILE = """ARG BASE_IMAGE
FROM ${BASE_IMAGE}
WORKDIR /testbed
ENV GIT_AUTHOR_NAME=a GIT_AUTHOR_EMAIL=a GIT_COMMITTER_NAME=a GIT_COMMITTER_EMAIL=a
RUN git init -q && echo wrong > word && echo '*.log' > .gitignore && echo kept > old.log && git add -Af \\
 && git commit -qm first && git tag first && echo rightly > word && git commit -qam 'the fix' && git tag later
"""
SCRIPT = """#!/bin/bash
set -uxo pipefail
: '>>>>> Start Test Output'
if grep -q rightly word; then echo PASSED test_word; else echo FAILED test_word; false; fi
: '>>>>> End Test Output'
"""
RECORD = {
    "instance_id": "toy__toy-1",
    "repo": "toy/toy",
    "base_commit": "first",
    "version": "1",
    "problem_statement": "The word is wrong.",
    "patch": "--- a/word\n+++ b/word\n@@ -1 +1 @@\n-wrong\n+rightly\n",
    "test_patch": "",
    "FAIL_TO_PASS": ["test_word"],
    "PASS_TO_PASS": "[]",
}


def bash(env, command):
    return env.step(Action("bash", {"command": command}))


def run_python(env, code):
    return env.step(Action("run_python", {"code": code}))
