# In .gitlab-ci.yml:  include: .gitlab/bisect-sweep.yml
# Then add a nightly schedule under Build > Pipeline schedules.
bisect-sweep:
  image: python:3.12
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  resource_group: bisect-sweep
  timeout: 6h # well over the matrix and --budget: a job that is killed saves neither the history nor the report
  variables:
    BISECT_INSTALL: @SOURCE@ # the git URL or the wheel of matrix-bisect
    BISECT_HOME: $CI_PROJECT_DIR/.bisect
    GIT_DEPTH: "0" # a search needs the history
  cache:
    key: bisect-history
    paths: [.bisect]
    when: always
  script:
    - python -m pip install "${BISECT_INSTALL:?set it in this file}"
    # To check the tracker too, add --issues issues.json to the sweep, and before it:
    # - glab api --paginate "projects/:id/issues?state=opened&per_page=100" > issues.json
    - bisect sweep --out bisect-report --budget 2h
  # Nothing is posted unless you add this:
  # after_script:
  #   - find bisect-report/drafts -name '*.md' | while read -r f; do glab issue create --yes --title "$(cat "${f%.md}.title")" --description "$(cat "$f")"; done
  artifacts:
    when: always
    paths: [bisect-report]
    reports:
      junit: bisect-report/junit.xml
