import { byId } from "./dom.js";
import { Files } from "./files.js";
import { page, Stream } from "./server.js";
import { showWork } from "./work.js";

const stream = new Stream({
  work: showWork,
  stamps: (stamps) => files?.onStamps(stamps),
  state(state) {
    page.state = state;
    for (const trouble of ["offline", "signed-out"]) byId(trouble).hidden = state !== trouble;
    files?.catchUp();
  },
});
const files = byId("files") && new Files(stream);
if (!files) stream.watch([], []);
