/*-------------------------------------------------------------------------
 *
 * utf8.c
 *	  Decoding UTF-8.
 *
 *-------------------------------------------------------------------------
 */
#include "wire/utf8.h"

static uint32_t
decode_sequence(Bytes text, size_t len)
{
	static const uint32_t smallest[] = {[2] = 0x80, 0x800, 0x10000};
	uint32_t code = text.data[0] & (0xFF >> (len + 1));

	if (len > text.len)
		return UTF8_INVALID;
	for (size_t i = 1; i < len; i++)
	{
		if ((text.data[i] & 0xC0) != 0x80)
			return UTF8_INVALID;
		code = code << 6 | (text.data[i] & 0x3F);
	}
	if (code < smallest[len] || code > 0x10FFFF ||
		(code >= 0xD800 && code <= 0xDFFF))
		return UTF8_INVALID;
	return code;
}

uint32_t
utf8_next(Bytes *text)
{
	uint8_t lead = text->data[0];
	uint32_t code = lead < 0x80 ? lead : UTF8_INVALID;
	size_t len = 1;

	if (lead >= 0xC0 && lead < 0xF8)
	{
		len = lead < 0xE0 ? 2 : (lead < 0xF0 ? 3 : 4);
		code = decode_sequence(*text, len);
		if (code == UTF8_INVALID)
			len = 1;
	}
	text->data += len;
	text->len -= len;
	return code;
}
