# The default configuration as roff: each setting, at its default, with the comment above it.

function flush() {
	printf "%s", comment
	comment = ""
}

function paragraph() {
	if (comment != "")
		print ".PP"
	flush()
}

/^\[/ { printf "%s", held; held = ""; after_setting = 0; paragraph(); print ".SS " $0; started = 1; next }
!started { next }

/^#?[A-Za-z][A-Za-z0-9]*=/ {
	sub(/^#/, "")
	if (comment == "" && after_setting)
		print ".TQ\n\\fB" literal($0) "\\fR"
	else
		tag($0)
	held = held comment
	comment = ""
	after_setting = 1
	next
}

# Settings that follow one another share a comment, which comes after the last of them.
after_setting { printf "%s", held; held = ""; after_setting = 0 }

sub(/^# */, "") { comment = comment literal($0) "\n"; next }
{ paragraph() }
END { printf "%s", held; paragraph() }
