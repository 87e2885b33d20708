# fish completion. Where reprise suggests nothing, file names are offered.
function __reprise_suggest
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    set -l program (string replace -r '^~/' $HOME/ -- $words[1])
    $program --suggest $words[2..] "$current" 2>/dev/null
end
complete -c reprise -n '__reprise_suggest | string length -q' -f -a '(__reprise_suggest)'
