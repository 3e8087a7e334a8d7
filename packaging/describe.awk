# Reads `rota --version`, `rota --help` and each command's help, and writes the manual page and the
# completions for bash and zsh.

function roff(text) {
    gsub(/\\/, "\\e", text)
    gsub(/-/, "\\-", text)
    return text ~ /^[.']/ ? "\\&" text : text
}

# Text for the inside of single quotes, where zsh's completion gives brackets a meaning.
function zsh(text) {
    gsub(/\[/, "\\[", text)
    gsub(/\]/, "\\]", text)
    gsub(/'/, "'\"'\"'", text)
    return text
}

function man(line) { print line >"rota.1" }

function end_example() {
    if (in_example) man(".EE")
    in_example = 0
}

function begin_command(    usage) {
    command = $3
    usage = substr($0, length("Usage: rota " command) + 2)
    end_example()
    man(".SS rota " command)
    man(".B rota " command)
    if (usage != "") man(roff(usage))
}

function add_option(    letter, name, value, help, argument) {
    letter = $1 ~ /,$/ ? substr($1, 1, 2) : ""
    help = substr($0, index($0, "--"))
    name = substr(help, 1, index(help, " ") - 1)
    help = substr(help, length(name) + 2)
    value = help ~ /^ / ? "" : substr(help, 1, index(help, " ") - 1)
    help = substr(help, length(value) + 1)
    sub(/^ +/, "", help)

    end_example()
    man(".TP")
    man("\\fB" roff((letter ? letter ", " : "") name) "\\fR" (value ? " \\fI" roff(value) "\\fR" : ""))
    man(roff(help))

    words[command] = words[command] " " name
    argument = value ? ":" value ":" (value ~ /^(PATH|DIR)$/ ? "_files" : " ") : ""
    specs[command] = specs[command] " \\\n        '" name (value ? "=" : "") "[" zsh(help) "]" argument "'"
    if (letter) specs[command] = specs[command] " \\\n        '" letter "[" zsh(help) "]" argument "'"
}

function add_details() {
    if (/^  / && !in_example) man(".EX")
    if (/^  /) in_example = 1
    else end_example()
    man($0 == "" ? ".PP" : roff($0))
}

function write_bash(    i, names, cases) {
    for (i = 1; i <= count; i++) {
        names = names " " commands[i]
        cases = cases "    " commands[i] ":-*) words='" substr(words[commands[i]], 2) "' ;;\n"
    }
    print "_rota() {\n  local word=${COMP_WORDS[COMP_CWORD]} words=\n" \
        "  case ${COMP_WORDS[1]}:$word in\n" cases "  esac\n" \
        "  if [ \"$COMP_CWORD\" = 1 ]; then words='--help --version" names "'; fi\n" \
        "  mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$word\")\n}\n" \
        "complete -o default -F _rota rota" >"rota.bash"
}

function write_zsh(    i, names, cases) {
    for (i = 1; i <= count; i++) {
        names = names "    '" commands[i] ":" zsh(summaries[i]) "'\n"
        cases = cases "    " commands[i] ")\n      _arguments -S '*:file:_files'" specs[commands[i]] " ;;\n"
    }
    print "#compdef rota\n\nif (( CURRENT == 2 )); then\n  local -a subcommands=(\n" names "  )\n" \
        "  _describe command subcommands\nelse\n  shift words\n  (( CURRENT-- ))\n" \
        "  case $words[1] in\n" cases "  esac\nfi" >"rota.zsh"
}

NR == 1 {
    man(".TH ROTA 1 \"\" \"" $0 "\" \"User Commands\"\n.ad l\n.nh")
    man(".SH NAME\nrota \\- run compiled compute kernels")
    man(".SH SYNOPSIS\n.B rota\n.IR COMMAND \" ...\"\n.br\n.B rota \\-\\-version\n.SH DESCRIPTION")
    next
}
/^Usage: rota [a-z]/ { begin_command(); next }
command && /^  (-.,|   ) --[a-z]/ { add_option(); next }
command { add_details(); next }
!count && /^[^ ]/ && !/^Usage: / { man(roff($0)) }
/^  [a-z]/ {
    if (!count) man(".SH COMMANDS")
    commands[++count] = $1
    sub(/^ +[^ ]+ +/, "")
    summaries[count] = $0
}
/^Exit codes: / || exit_codes {
    sub(/^(Exit codes:)? +/, "")
    exit_codes = exit_codes "\n" roff($0)
}

END {
    end_example()
    man(".SH EXIT STATUS" exit_codes)
    man(".SH SEE ALSO\nThe manual in the source's docs directory, where reference.md lists the environment variables.")
    write_bash()
    write_zsh()
}
