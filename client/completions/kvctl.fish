# Completion of kvctl. The program itself knows the candidates.

function __kvctl_ask
    set -l words (commandline -opc | string replace -r '^~/' $HOME/)
    set -l last (commandline -ct | string unescape)
    $words[1] --complete $words[2..] "$last" 2>/dev/null
end

function __kvctl_candidates
    set -l answer (__kvctl_ask)
    if test "$answer" = files
        # As for a command that fish knows nothing of, which also takes care of --flag=path.
        complete -C "__kvctl_no_such_command "(commandline -ct)
    else
        string join \n -- $answer
    end
end

complete -c kvctl -f -a '(__kvctl_candidates)'
