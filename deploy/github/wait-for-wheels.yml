# Keeps one comment on the pull request that adds a Python up to date with what still blocks it.
# Copy it to .github/workflows/, then set the pull request's number, the action's repository and
# the question.
name: Wait for wheels

on:
  schedule:
    - cron: "17 6 * * *"
  workflow_dispatch:

permissions:
  contents: read
  pull-requests: write

concurrency: wait-for-wheels

env:
  PULL_REQUEST: "1234"

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - id: wheels
        uses: your-org/nightwheel@main
        with:
          files: pyproject.toml
          python: "3.15"
          platform: manylinux_x86_64 macosx_arm64 win_amd64
          options: --latest --baseline 3.14
          fail: "false"

      - name: Update the comment
        env:
          GH_TOKEN: ${{ github.token }}
          REPORT: ${{ steps.wheels.outputs.markdown-file }}
          MARK: <!-- nightwheel check -->
        run: |
          # A comment holds 65,536 characters; the job's summary has the whole report.
          { echo "$MARK"; head -c 60000 "$REPORT"; } > "$RUNNER_TEMP/comment.md"
          issues="repos/$GITHUB_REPOSITORY/issues"
          ids=$(gh api --paginate "$issues/$PULL_REQUEST/comments" \
            --jq '.[] | select(.user.login == "github-actions[bot]" and (.body | startswith(env.MARK))) | .id')
          if [ -n "$ids" ]; then
            gh api --silent -X PATCH "$issues/comments/${ids%%$'\n'*}" -F "body=@$RUNNER_TEMP/comment.md"
          else
            gh api --silent "$issues/$PULL_REQUEST/comments" -F "body=@$RUNNER_TEMP/comment.md"
          fi

  # In a public repository GitHub disables a schedule after 60 days without activity.
  stay-enabled:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    permissions:
      actions: write
    steps:
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          file=${GITHUB_WORKFLOW_REF%%@*}
          gh api --method PUT "repos/$GITHUB_REPOSITORY/actions/workflows/${file##*/}/enable"
