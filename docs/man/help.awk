# A --help text as roff. `heading` is the macro for its headings.

function title(text) {
	set_verbatim(0)
	print heading " " (heading == ".SH" ? toupper(text) : text)
	gap = in_list = 0
}

/^$/ { set_verbatim(0); gap = 1; in_list = in_examples = 0; next }

sub(/^Usage: /, "") {
	if (heading == ".SH")
		title("Synopsis")
	print "\\fB" literal($0) "\\fR"
	undescribed = heading == ".SH"
	next
}

undescribed && gap { title("Description"); undescribed = 0 }

/^[A-Z][a-z]*( [a-z]+)?:$/ { in_examples = /^Example/; title(substr($0, 1, length($0) - 1)); next }

/^ / && in_examples { set_verbatim(1); print literal(substr($0, 3)); next }

# An entry: its name, and what it means. Deeper lines go on with that.
/^  [^ ]/ || /^      --/ {
	entry = trim($0)
	end = length(entry)
	if (match(entry, /.*[^ ]  +/))
		end = RLENGTH
	else if (match(entry, /^--[^ ]+( [A-Z][^ ]*)? [a-z]/))
		end = RLENGTH - 1
	tag(trim(substr(entry, 1, end)))
	if (end < length(entry))
		print literal(substr(entry, end + 1))
	in_list = 1
	gap = 0
	next
}

{
	set_verbatim(0)
	if (gap || (in_list && /^[^ ]/))
		print ".PP"
	print literal(trim($0))
	gap = 0
	in_list = in_list && /^ /
}
