# Add to .gitlab-ci.yml. It expects experiment.json, and the CI/CD variable
# MLTRAIN_GIT_URL: a git repository of chaostoolkit-mltrain, as URL@COMMIT.
preemption-drill:
  image: python:3.12
  timeout: 1h
  # One drill at a time, and never one that a newer pipeline cancels half way.
  resource_group: preemption-drill
  interruptible: false
  before_script:
    # Add what a local trainer needs.
    - pip install "git+$MLTRAIN_GIT_URL#egg=chaostoolkit-mltrain"
  script:
    - rm -f journal.json
    # The review decides, so the runner's own exit code does not.
    - timeout --kill-after 5m 45m chaos --no-version-check run experiment.json || true
    - chaos --no-version-check mltrain review journal.json --html review/report.html --junit review/junit.xml
  after_script:
    - chaos --no-version-check mltrain recover experiment.json
  # The journal is not uploaded, since it can hold secrets.
  artifacts:
    when: always
    expose_as: Drill report
    paths:
      - review/report.html
    reports:
      junit: review/junit.xml
