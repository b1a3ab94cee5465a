"""A slow origin: passes connections on to MinIO at a shared rate, and counts what it sends.

It runs in the lab.
"""

import asyncio
import sys
import time
from contextlib import suppress
from pathlib import Path

PORT = 9100


async def serve(bytes_a_second: float, counter: Path) -> None:
    sent = 0
    free_at = 0.0

    async def pipe(
        reader: asyncio.StreamReader, writer: asyncio.StreamWriter, *, slow: bool
    ) -> None:
        nonlocal sent, free_at
        with suppress(ConnectionError):
            while block := await reader.read(1 << 15):
                if slow:
                    sent += len(block)
                    free_at = max(free_at, time.monotonic() - 0.1) + len(block) / bytes_a_second
                    await asyncio.sleep(free_at - time.monotonic())
                writer.write(block)
                await writer.drain()
        writer.close()

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        from_minio, to_minio = await asyncio.open_connection("hub", 9000)
        await asyncio.gather(
            pipe(reader, to_minio, slow=False), pipe(from_minio, writer, slow=True)
        )
        counter.write_text(str(sent))

    await (await asyncio.start_server(relay, "hub", PORT)).serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(float(sys.argv[1]), Path(sys.argv[2])))
