# shellcheck shell=bash
# Completes perfmon-client and perfmond. Commands, options and formats come from the program's own --help.

# The first word of each entry under a heading of a help text.
_perfmon_entries() {
	sed -n "/^$1:\$/,/^\$/s/^  \([a-z][a-z0-9.-]*\).*/\1/p" <<<"$2"
}

# The name of an option's value in a help text, such as PID. Empty if it takes none.
_perfmon_value_name() {
	[[ $1 =~ ^--?[A-Za-z][a-z0-9-]*$ ]] &&
		sed -nE "s/^ {2,6}(-., )?$1(, --[a-z0-9-]+)? ([A-Z]+).*/\3/p" <<<"$2"
}

_perfmon() {
	local program=${1/#\~\//$HOME/} word=$2 previous=$3 help commands command='' choices i

	help=$("$program" --help 2>/dev/null) || return
	commands=$(_perfmon_entries Commands "$help")
	for ((i = 1; i < COMP_CWORD; i++)); do
		if [[ ${COMP_WORDS[i]} == -- ]]; then
			declare -F _command_offset >/dev/null && _command_offset $((i + 1))
			return
		fi
		if [[ -z $command && -n $commands ]] && grep -qxF -- "${COMP_WORDS[i]}" <<<"$commands"; then
			command=${COMP_WORDS[i]}
			help=$("$program" "$command" --help 2>/dev/null)$'\n\n  --help\n  --socket PATH'
		fi
	done

	case $(_perfmon_value_name "$previous" "$help") in
	PID) choices=$(cd /proc && compgen -G '[0-9]*') ;;
	USER) choices=$(compgen -u) ;;
	FORMAT) choices=$(_perfmon_entries Formats "$help") ;;
	?*) return ;;
	*)
		if [[ $word == -* ]]; then
			choices=$(sed -nE 's/^ {2,6}(-., )?(--[a-z][a-z0-9-]*).*/\2/p' <<<"$help")
		elif [[ -z $command ]]; then
			choices=$commands
		fi
		;;
	esac
	mapfile -t COMPREPLY < <(compgen -W "${choices-}" -- "$word")
}

complete -o default -F _perfmon perfmon-client perfmond
