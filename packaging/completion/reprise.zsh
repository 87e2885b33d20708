#compdef reprise
# zsh completion. Where reprise suggests nothing, file names are offered.
local -a found=(${(f)"$(${(Q)~words[1]} --suggest "${(@)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)"})
compadd -a found || _files
