# Completion of kvctl, for bash-completion. The program itself knows the candidates.
# shellcheck shell=bash

# Sets `plain` to the word without its quoting, expanding nothing but a leading ~/.
_kvctl_unquote() {
    local rest=$1 quote='' char
    plain=''
    if [[ $rest == \~/* ]]; then
        plain=$HOME rest=${rest#\~}
    fi
    while [[ $rest ]]; do
        char=${rest:0:1} rest=${rest:1}
        if [[ $char == "$quote" ]]; then
            quote=''
        elif [[ ! $quote && $char == [\"\'] ]]; then
            quote=$char
        elif [[ $char == \\ && $quote != \' ]]; then
            plain+=${rest:0:1} rest=${rest:1}
        else
            plain+=$char
        fi
    done
    open_quote=$quote
}

_kvctl() {
    # shellcheck disable=SC2034 # _init_completion sets them all.
    local cur prev words cword word plain open_quote line kept
    local -a asked=()
    _init_completion -n '=:@' || return
    for word in "${words[@]:0:cword}" "$cur"; do
        _kvctl_unquote "$word"
        asked+=("$plain")
    done

    # Readline replaces only $2, which starts after any = or : of the word.
    _kvctl_unquote "${cur%"$2"}"
    kept=$plain
    while IFS= read -r line; do
        if [[ $line == files ]]; then
            compopt -o default
            continue
        fi
        word=${line%%$'\t'*}
        word=${word#"$kept"}
        case $open_quote in
        \') word=${word//\'/\'\\\'\'} ;;
        \")
            for plain in \\ \" \$ \`; do
                word=${word//"$plain"/\\"$plain"}
            done
            ;;
        *) printf -v word %q "$word" && word=${word//\\,/,} ;;
        esac
        COMPREPLY+=("$word")
    done < <("${asked[0]}" --complete "${asked[@]:1}" 2>/dev/null)
}

complete -F _kvctl kvctl
