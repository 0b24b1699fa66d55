# gcloud builds submit --config cloudbuild.yaml --substitutions _REPORTS=gs://BUCKET/drills,_MLTRAIN_GIT_URL=URL@COMMIT
# URL is that of a git repository of chaostoolkit-mltrain. It expects experiment.json.
steps:
  # Steps share the home folder, so the later ones find what this installs. Add what a local trainer needs.
  - id: install
    name: python:3.12
    env: [PIP_USER=true, "MLTRAIN_GIT_URL=${_MLTRAIN_GIT_URL}"]
    script: pip install "git+$MLTRAIN_GIT_URL#egg=chaostoolkit-mltrain"

  # A failed step would end the build before the report is stored, so the verdict waits in a file.
  - id: drill
    name: python:3.12
    script: |
      #!/usr/bin/env bash
      PATH="$PATH:$HOME/.local/bin"
      rm -f journal.json
      timeout --kill-after 5m 45m chaos --no-version-check run experiment.json
      chaos --no-version-check mltrain review journal.json --html review/report.html --junit review/junit.xml
      verdict=$?
      chaos --no-version-check mltrain recover experiment.json || verdict=1
      echo "$verdict" > verdict.txt

  # The journal is not uploaded, since it can hold secrets.
  - id: store
    name: gcr.io/google.com/cloudsdktool/cloud-sdk:slim
    entrypoint: gcloud
    args: [storage, cp, review/report.html, review/junit.xml, "${_REPORTS}/${BUILD_ID}/"]

  - id: verdict
    name: python:3.12
    script: exit "$(cat verdict.txt)"

timeout: 3600s
options:
  logging: CLOUD_LOGGING_ONLY
