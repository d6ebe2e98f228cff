name: Nightwheel check
description: Is there a wheel yet for these Pythons and platforms, and what exactly blocks it?

inputs:
  requirements:
    description: Requirements as pip takes them, one a line.
    default: ""
  files:
    description: Requirements files, projects or locks, one a line. With no requirements either, the project in the working folder.
    default: ""
  python:
    description: Pythons, separated by commas, spaces or lines. Put 3.10 in quotes.
    required: true
  platform:
    description: Platforms, separated by commas, spaces or lines. By default the runner's.
    default: ""
  accelerator:
    description: Accelerators, separated by commas, spaces or lines.
    default: ""
  index:
    description: Index URLs in order, one a line. By default the one that pip uses.
    default: ""
  options:
    description: More flags of `nightwheel check`, separated by spaces, such as `--latest --wait 1h`.
    default: ""
  fail:
    description: Whether the answer "no" fails the step. Not being able to tell always does.
    default: "true"

outputs:
  available:
    description: true or false.
    value: ${{ steps.check.outputs.available }}
  blockers:
    description: The names of the blockers, separated by spaces.
    value: ${{ steps.check.outputs.blockers }}
  markdown-file:
    description: The path of the report, for a comment.
    value: ${{ steps.check.outputs.markdown-file }}
  json-file:
    description: The path of the whole answer as JSON.
    value: ${{ steps.check.outputs.json-file }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.13"
        update-environment: false

    - id: install
      name: Install Nightwheel
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        INPUT_OPTIONS: ${{ inputs.options }}
      run: |
        home=$(mktemp -d "$RUNNER_TEMP/nightwheel.XXXXXX")
        "$PYTHON" -I -m venv --without-pip "$home"
        python="$home/bin/python"
        [ -e "$python" ] || python="$home/Scripts/python.exe"
        pip=("$PYTHON" -I -m pip --python "$python" install --quiet --disable-pip-version-check)
        if [[ -n "${NIGHTWHEEL_STORE:-}" || "$INPUT_OPTIONS" =~ --(store|recipes) ]]; then
          # Opening a store or a site file takes more than asking an index does.
          "${pip[@]}" --constraint "$GITHUB_ACTION_PATH/requirements.lock" "$GITHUB_ACTION_PATH"
        else
          "${pip[@]}" --no-deps --no-compile --only-binary :all: --require-hashes \
            --requirement "$GITHUB_ACTION_PATH/action.lock"
          "$python" -I -c 'import os, pathlib, sysconfig; pathlib.Path(sysconfig.get_path("purelib"), "nightwheel.pth").write_text(os.environ["GITHUB_ACTION_PATH"], "utf-8")'
        fi
        echo "python=$python" >> "$GITHUB_OUTPUT"

    - id: check
      name: Check
      shell: bash
      env:
        PYTHON: ${{ steps.install.outputs.python }}
        INPUT_REQUIREMENTS: ${{ inputs.requirements }}
        INPUT_FILES: ${{ inputs.files }}
        INPUT_PYTHON: ${{ inputs.python }}
        INPUT_PLATFORM: ${{ inputs.platform }}
        INPUT_ACCELERATOR: ${{ inputs.accelerator }}
        INPUT_INDEX: ${{ inputs.index }}
        INPUT_OPTIONS: ${{ inputs.options }}
        INPUT_FAIL: ${{ inputs.fail }}
      run: |
        out=$(mktemp -d "$RUNNER_TEMP/check.XXXXXX")
        words=(--json --summary "$out/report.md")
        each_line() {
          while read -r line; do
            if [ -n "$line" ]; then words+=("$1$line"); fi
          done <<< "${2//$'\r'/}"
        }
        each_word() { each_line "$1" "${2//[[:space:]]/$'\n'}"; }
        each_line --requirement= "$INPUT_FILES"
        each_line --index= "$INPUT_INDEX"
        each_word --python= "$INPUT_PYTHON"
        each_word --platform= "$INPUT_PLATFORM"
        each_word --accelerator= "$INPUT_ACCELERATOR"
        each_word "" "$INPUT_OPTIONS"
        words+=(--)
        each_line "" "$INPUT_REQUIREMENTS"

        # -I: a package called orchestrator in the checkout must not be the one that runs.
        code=0
        "$PYTHON" -I -m orchestrator check "${words[@]}" > "$out/answer.json" || code=$?
        if [ -s "$out/report.md" ]; then tee -a "$GITHUB_STEP_SUMMARY" < "$out/report.md"; fi
        if [ "$code" -gt 1 ]; then exit "$code"; fi

        blockers=$("$PYTHON" -I -c 'import json, sys; print(*json.load(sys.stdin)["blockers"], end="")' < "$out/answer.json")
        {
          if [ "$code" = 0 ]; then echo available=true; else echo available=false; fi
          echo "blockers=$blockers"
          echo "markdown-file=$out/report.md"
          echo "json-file=$out/answer.json"
        } >> "$GITHUB_OUTPUT"
        if [ "$INPUT_FAIL" != false ]; then exit "$code"; fi
