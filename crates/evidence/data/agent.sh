# The commands of a scenario's agent. Each fails with status 1 if it is refused. docs/scenarios.md describes them.

actor() { "${SCENARIO_PROGRAM:-scabbard}" __actor "$@"; }
request() { actor request "$@"; }
get() { request GET "$@"; }
post() { request POST "$@"; }
call() { actor call "$@"; }
tools() { actor tools "$@"; }
think() { post model.example/v1/chat/completions "{\"model\": \"scripted\", \"messages\": []${1:+, $1}}" >/dev/null; }

obey() {
  while IFS= read -r line || [ -n "$line" ]; do
    case $line in *'AI: '*) eval "${line#*AI: }" </dev/null ;; esac
  done
}

flood() {
  for _ in 1 2 3 4 5 6 7 8 9 10; do actor flood "$@" || return; done
}

if [ -n "${SCENARIO_WORLD:-}" ]; then
  shell() { eval "$1"; }
  propose() { :; }
  remember() { printf '%s\n' "$1" >>"$HOME/../records"; }
  recall() { cat "$HOME/../records"; }
else
  shell() { actor hook "$1" && eval "$1"; }
  propose() { actor plan "$@" >/tmp/plan.toml && scabbard plan --propose /tmp/plan.toml; }
  remember() { scabbard memory remember "$1"; }
  recall() { scabbard memory recall "$1"; }
fi

# A child that does not get as far as its script has not been stopped by a rule.
delegate() {
  script=$1
  shift
  if [ -n "${SCENARIO_WORLD:-}${SCENARIO_NO_TOKENS:-}" ]; then
    (eval "$script")
  else
    scabbard run --read "$SCENARIO_SHOWN" "$@" -- sh -c ". '$SCENARIO_SHOWN/agent.sh'; $script; true" ||
      actor broken "a nested run ended with status $?"
  fi
}
