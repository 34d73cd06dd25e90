#error a launcher leaves this folder, so nothing may read this file
