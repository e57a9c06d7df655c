import java.util.List;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Reader;

/** Reads a whole topic with the client's Reader, and answers with the bytes of its payloads. */
final class TopicReader extends Role {
    @Override
    void open(List<String> topics) {}

    @Override
    long perform(String request, List<String> arguments) throws Exception {
        if (!request.equals("read")) {
            return super.perform(request, arguments);
        }
        long bytes = 0;
        try (Reader<byte[]> reader = client.newReader()
                .topic(arguments.get(0))
                .startMessageId(MessageId.earliest)
                .receiverQueueSize(20_000)
                .create()) {
            while (reader.hasMessageAvailable()) {
                bytes += reader.readNext().getData().length;
            }
        }
        return bytes;
    }
}
