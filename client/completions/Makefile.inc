# Under the prefix, where each shell looks when that is /usr/local. Debian's zsh needs another name
# under /usr, which debian/rules gives.
bashcompletiondir = $(datadir)/bash-completion/completions
fishcompletiondir = $(datadir)/fish/vendor_completions.d
zshcompletiondir = $(datadir)/zsh/site-functions

dist_bashcompletion_DATA = client/completions/kvctl.bash
dist_fishcompletion_DATA = client/completions/kvctl.fish
dist_zshcompletion_DATA = client/completions/_kvctl
