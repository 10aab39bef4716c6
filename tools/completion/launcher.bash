# shellcheck shell=bash
# Completes launcherctl and launcherd in bash, and in zsh after `autoload -U +X bashcompinit &&
# bashcompinit`. Commands and options are read from --help, so they are those of the program.

_launcher() {
  local word=${COMP_WORDS[COMP_CWORD]} program=("${COMP_WORDS[0]/#\~/$HOME}") choices=
  local option=${COMP_WORDS[COMP_CWORD - 1]}
  # The shell makes three words of --mode=auto.
  [[ $option != = ]] || option=${COMP_WORDS[COMP_CWORD - 2]}
  [[ $word != = ]] || word=
  [[ ${program[0]} != *launcherctl ]] || ((COMP_CWORD == 1)) || program+=("${COMP_WORDS[1]}")
  case $option in
    --mode) choices="auto serial threads replay" ;;
    --fusion) choices="auto on off" ;;
    --device) choices="auto cpu cuda:0" ;;
    *)
      if [[ $word == -* ]]; then
        choices=$("${program[@]}" --help 2>/dev/null | grep -oE -- '--[a-z][a-z-]*' | sort -u)
      elif ((COMP_CWORD == 1)); then
        choices=$("${program[@]}" --help 2>/dev/null |
          awk 'tolower($0) ~ /^subcommands/ { on = 1 } on && /^  [a-z]/ { print $1 }')
      fi
      ;;
  esac
  # With no choices, the shell offers file names.
  # shellcheck disable=SC2207
  COMPREPLY=($(compgen -W "$choices" -- "$word"))
}

complete -o default -F _launcher launcherctl launcherd
