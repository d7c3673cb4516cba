# shellcheck shell=bash
# Completes from the program's own help, so it is never out of date.
_reshard() {
  local word=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD - 1]} words=
  local program=${COMP_WORDS[0]} command=("${COMP_WORDS[1]}")
  [[ ${command[0]} == compat ]] && command+=("${COMP_WORDS[2]:-}")
  if ((COMP_CWORD == 1)); then
    words=$("$program" --help --no-mpi | awk '/^Commands:/ { on = 1; next } !NF { on = 0 } on && !seen[$1]++ { print $1 }')
  elif [[ $COMP_CWORD == 2 && $before == compat ]]; then
    words=$("$program" --help --no-mpi | awk '$1 == "compat" { print $2 }')
  elif [[ $before == --to || $before == --from ]]; then
    words=$("$program" formats --no-mpi | awk -v option="$before" 'NR > 1 && $(option == "--to" ? 3 : 2) == "yes" { print $1 }')
  elif [[ $word == -* ]]; then
    words=$("$program" "${command[@]}" --help-all --no-mpi 2>/dev/null | awk '/^  --/ { print $1 } END { print "--help" }')
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}
complete -o default -F _reshard reshard
