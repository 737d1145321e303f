#include "varlink/input.h"

#include <string.h>
#include <sys/socket.h>

#include "base/arithmetic.h"

enum {
	SMALLEST_READ_BYTES = 4096,
	LARGEST_READ_BYTES = 256 * 1024,
};

void varlink_input_deinit(struct varlink_input *input)
{
	for (size_t i = 0; i < ARRAY_LENGTH(input->arrivals); i++)
		varlink_descriptors_deinit(&input->arrivals[i].descriptors);
	buffer_deinit(&input->bytes);
	input->start = 0;
	input->scanned = 0;
}

static void drop_consumed(struct varlink_input *input)
{
	if (input->start == 0)
		return;

	buffer_consume(&input->bytes, input->start);
	for (size_t i = 0; i < ARRAY_LENGTH(input->arrivals); i++)
		input->arrivals[i].position = saturating_sub(input->arrivals[i].position, input->start);
	input->scanned -= input->start;
	input->start = 0;
}

/* Takes over every descriptor in `header`, even when it fails. */
static int collect_descriptors(struct msghdr *header, struct varlink_descriptors *descriptors)
{
	int result = header->msg_flags & MSG_CTRUNC ? -ETOOMANYREFS : 0;

	for (struct cmsghdr *control = CMSG_FIRSTHDR(header); control;
	     control = CMSG_NXTHDR(header, control)) {
		if (control->cmsg_level != SOL_SOCKET || control->cmsg_type != SCM_RIGHTS)
			continue;

		for (size_t i = 0; i < (control->cmsg_len - CMSG_LEN(0)) / sizeof(int); i++) {
			int fd;

			memcpy(&fd, CMSG_DATA(control) + i * sizeof(fd), sizeof(fd));
			int r = varlink_descriptors_add(descriptors, fd);
			if (r < 0)
				result = r;
		}
	}
	return result;
}

/*
 * The kernel may join earlier data to the part that carried descriptors, but ends the read with that part.
 * So they belong to the message that holds the last byte read.
 */
static int keep_descriptors(struct varlink_input *input, struct msghdr *header)
{
	AUTO(varlink_descriptors_deinit) struct varlink_descriptors descriptors = { 0 };

	int r = collect_descriptors(header, &descriptors);
	if (r < 0 || descriptors.count == 0)
		return r;

	struct varlink_arrival *arrival = &input->arrivals[input->arrivals[0].descriptors.count > 0 ? 1 : 0];
	if (descriptors.count > input->max_descriptors || arrival->descriptors.count > 0)
		return -ETOOMANYREFS;

	arrival->position = input->bytes.size - 1;
	arrival->descriptors = varlink_descriptors_move(&descriptors);
	return 0;
}

ssize_t varlink_input_read(struct varlink_input *input, int fd)
{
	union {
		struct cmsghdr alignment;
		char bytes[CMSG_SPACE(VARLINK_MAX_DESCRIPTORS * sizeof(int))];
	} control;

	drop_consumed(input);

	/* One byte stays free, for the NUL after an unterminated last message. */
	struct iovec room = { .iov_base = buffer_reserve(&input->bytes, SMALLEST_READ_BYTES) };
	if (!room.iov_base)
		return -ENOMEM;
	room.iov_len = min_u64(input->bytes.capacity - input->bytes.size - 1, LARGEST_READ_BYTES);

	struct msghdr header = { .msg_iov = &room, .msg_iovlen = 1 };
	if (input->max_descriptors > 0) {
		header.msg_control = control.bytes;
		header.msg_controllen = sizeof(control.bytes);
	}

	ssize_t count = recvmsg(fd, &header, MSG_CMSG_CLOEXEC);
	if (count < 0)
		return negative_errno();

	input->bytes.size += (size_t)count;
	input->ended = count == 0;

	int r = input->max_descriptors > 0 ? keep_descriptors(input, &header) : 0;
	return r < 0 ? r : count;
}

/* Those that came with the bytes up to `end`. A second set for one message breaks the protocol. */
static struct varlink_descriptors take_descriptors(struct varlink_input *input, size_t end)
{
	struct varlink_arrival *arrivals = input->arrivals;
	struct varlink_descriptors taken = { 0 };

	while (arrivals[0].descriptors.count > 0 && arrivals[0].position <= end) {
		if (taken.count == 0)
			taken = varlink_descriptors_move(&arrivals[0].descriptors);
		varlink_descriptors_deinit(&arrivals[0].descriptors);
		arrivals[0] = arrivals[1];
		arrivals[1] = (struct varlink_arrival){ 0 };
	}
	return taken;
}

int varlink_input_next(struct varlink_input *input, struct varlink_message *ret)
{
	size_t size = input->bytes.size;

	if (input->start == size)
		return 0;

	char *data = (char *)input->bytes.data;
	const char *text = data + input->start;
	const char *terminator = memchr(data + input->scanned, '\0', size - input->scanned);
	size_t end = terminator ? (size_t)(terminator - data) : size;
	size_t length = end - input->start;

	input->scanned = end;
	if (length > input->max_message_bytes)
		return -EMSGSIZE;
	if (!terminator && !input->ended)
		return 0;

	data[end] = '\0';
	input->start = min_u64(end + 1, size);
	input->scanned = input->start;
	if (!terminator && strspn(text, " \t\r\n") == length)
		return 0;

	*ret = (struct varlink_message){
		.text = text,
		.size = length,
		.descriptors = take_descriptors(input, end),
		.unterminated = !terminator,
	};
	return 1;
}
