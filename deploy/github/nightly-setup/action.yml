name: Set up Nightwheel
description: Put `nightwheel` on PATH, and take a role for the store.

inputs:
  role:
    description: The ARN of a role from bucket.yaml.
    required: true
  region:
    description: The bucket's region.
    required: true

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.13"
        update-environment: false

    - name: Install Nightwheel
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        # Name a tag or a commit, so that all jobs of a night run the same version.
        REQUIREMENT: nightwheel[alerts,provenance] @ git+https://github.com/your-org/nightwheel@main
      run: |
        home="$RUNNER_TEMP/nightwheel"
        "$PYTHON" -m venv "$home"
        bin="$home/bin"
        [ -d "$bin" ] || bin="$home/Scripts"
        "$bin/python" -m pip install --quiet "$REQUIREMENT"
        echo "$bin" >> "$GITHUB_PATH"

    # The default hour would end before a long build uploads its wheel. A job has six at most.
    - uses: aws-actions/configure-aws-credentials@v5
      with:
        role-to-assume: ${{ inputs.role }}
        aws-region: ${{ inputs.region }}
        role-duration-seconds: 21600
