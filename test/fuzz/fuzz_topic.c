/*-------------------------------------------------------------------------
 *
 * fuzz_topic.c
 *	  Topic names and namespaces.
 *
 *-------------------------------------------------------------------------
 */
#include <string.h>

#include "fuzz/target.h"
#include "wire/address.h"

#define SCHEME "persistent://"

static void
check_topic(const char *text)
{
	char topic[TOPIC_NAME_SIZE];
	char again[TOPIC_NAME_SIZE];
	char partition[PARTITION_NAME_SIZE];

	if (normalize_topic(text, "public/default", topic) != NULL)
		return;
	require(strncmp(topic, SCHEME, strlen(SCHEME)) == 0);
	require(strcmp(topic + strlen(topic) - strlen(text), text) == 0);
	require(normalize_topic(topic, "other/namespace", again) == NULL);
	require(strcmp(topic, again) == 0);

	partition_name(topic, UINT32_MAX, UINT32_MAX - 1, partition);
	require(strcmp(partition + strlen(topic), "-partition-4294967294") == 0);
}

void
fuzz(Bytes input)
{
	char *text = input_as_string(input);
	char topic[TOPIC_NAME_SIZE];

	check_topic(text);
	if (check_namespace(text) == NULL)
		require(normalize_topic("t", text, topic) == NULL);
	free(text);
}

void
make_seeds(void)
{
	char longest[TOPIC_NAME_SIZE - sizeof(SCHEME "/t") + 1] = {0};

	sow_text("orders");
	sow_text("tenant/name-space");
	sow_text("tenant/name.space/café 😀");
	sow_text(SCHEME "a=1/b:2/c");
	sow_text("non-persistent://a/b/c");

	memset(longest, 'n', sizeof(longest) - 1);
	longest[1] = '/';
	sow_text(longest);
}
