# What the filters share.

# A line that roff prints as it is.
function literal(text,    pieces, count, i) {
	count = split(text, pieces, /\\/)
	text = pieces[1]
	for (i = 2; i <= count; i++)
		text = text "\\e" pieces[i]
	gsub(/-/, "\\-", text)
	gsub(/'/, "\\(aq", text)
	gsub(/`/, "\\(ga", text)
	return "\\&" text
}

function trim(text) {
	gsub(/^[ \t]+|[ \t]+$/, "", text)
	return text
}

function tag(text) {
	print ".TP\n\\fB" literal(text) "\\fR"
}

function set_verbatim(wanted) {
	if (wanted != verbatim)
		print wanted ? ".EX" : ".EE"
	verbatim = wanted
}

BEGIN { verbatim = 0 }
END { set_verbatim(0) }
