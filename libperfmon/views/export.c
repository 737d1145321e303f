#include "views/export.h"

const struct export_format *const export_formats[] = {
	&export_folded, &export_html, &export_svg, &export_perf_data, &export_spe_records, NULL,
};
