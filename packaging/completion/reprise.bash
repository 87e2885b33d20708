# bash completion. Where reprise suggests nothing, file names are offered.
_reprise() {
    COMPREPLY=($("${1/#\~\//$HOME/}" --suggest "${COMP_WORDS[@]:1:COMP_CWORD-1}" "$2" 2>/dev/null))
}
complete -o default -F _reprise reprise
