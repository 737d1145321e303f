# The public headers as roff: each comment at the margin is a paragraph, and the rest is shown as code.

FNR == 1 {
	set_verbatim(0)
	name = FILENAME
	sub(/.*\//, "", name)
	print ".SS <libperfmon/" name ">"
}

/^#(if|endif|include|define (LIBPERFMON_|PERFMON_API))/ || /^extern "C"/ || /^}$/ { next }

/^$/ { gap = 1; next }

/^\/\*/ { set_verbatim(0); print ".PP"; in_comment = 1 }

in_comment {
	in_comment = !sub(/ ?\*\/$/, "")
	sub(/^(\/\*| \*) ?/, "")
	if ($0 != "")
		print literal($0)
	next
}

{
	if (gap || !verbatim) {
		set_verbatim(0)
		print ".PP"
	}
	gap = 0
	set_verbatim(1)
	if (in_function)
		sub(/^[ \t]+/, "\t\t")
	in_function = (sub(/^PERFMON_API /, "") || in_function) && !/;/
	gsub(/\t/, "    ")
	print literal($0)
}
