# The folders that each shell searches when the prefix is /usr/local. Under /usr, Debian's zsh
# searches another folder, which debian/rules sets.
bashcompletiondir = $(datadir)/bash-completion/completions
fishcompletiondir = $(datadir)/fish/vendor_completions.d
zshcompletiondir = $(datadir)/zsh/site-functions

dist_bashcompletion_DATA = client/completions/kvctl.bash
dist_fishcompletion_DATA = client/completions/kvctl.fish
dist_zshcompletion_DATA = client/completions/_kvctl
